"""Tables, plots and the report, built from result records without torch."""
