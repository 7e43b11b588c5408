"""The host of a run: it compiles an agent, trains its seeds and reads them back."""
