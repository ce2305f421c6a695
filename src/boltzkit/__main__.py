from boltzkit.cli import main

main()
