"""The field controller, its planner and its client. Nothing here imports ophyd or EPICS."""
