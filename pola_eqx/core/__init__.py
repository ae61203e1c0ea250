"""What every other package stands on: axes, settings, loops, checks and devices."""
