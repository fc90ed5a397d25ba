"""The commands that judge a project or a warehouse and change nothing."""
