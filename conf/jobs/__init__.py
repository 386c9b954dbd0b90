"""Jobs: pieces of a run that can be done in any process, and kept until the run succeeds."""
