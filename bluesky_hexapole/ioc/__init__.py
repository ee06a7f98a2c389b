"""The field controller over EPICS Channel Access: its protocol, its server and its client."""
