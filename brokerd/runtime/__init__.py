"""Gives the engine a disk and a clock: the executor, sessions, the writer and the output gate."""
