"""How far each metric moves when real lines are given a known defect."""
