"""Plans what each kind of source needs, and the changes to a live source."""
