"""The gateway: a front on the model client that speaks the providers' own protocols."""
