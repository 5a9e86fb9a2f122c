"""`unhang ui`: one live page over the journal, and its metrics."""
