"""What every driver must do. The same tests run on the simulator and on a real kernel."""
