"""What a run leaves behind: records, metrics and the run folder."""
