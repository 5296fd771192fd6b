"""The batch editor: a form over vault.yaml, and what an edit means for recorded work."""
