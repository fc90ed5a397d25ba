"""What the commands that change or query the warehouse do: gather the facts, then ask the planner."""
