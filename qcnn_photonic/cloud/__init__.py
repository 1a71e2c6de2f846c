"""Quandela Cloud: the client, the journal of what was bought, and an emulator of the service."""
