"""Pure decisions: one agent or a team, and which model for each call."""
