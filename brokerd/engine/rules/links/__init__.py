"""Linked daemons: who is trusted, and the messages that go to and come from them."""
