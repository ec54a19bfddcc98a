"""How a saving is shown. `simulation/saving.py` has the rule; the deployed app imports neither."""
