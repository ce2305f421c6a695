"""Every public method of every model, beside a peer. Each part is a module with `lines()`."""
