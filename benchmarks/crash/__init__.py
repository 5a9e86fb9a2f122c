"""A crash test in the manner of Jepsen. docs/proof.md gives the method."""
