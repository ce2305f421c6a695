"""Data that is generated, so that no download is needed."""

from boltzkit.datasets.balls import add_ball_noise, bouncing_balls, endless_balls

__all__ = ["add_ball_noise", "bouncing_balls", "endless_balls"]
