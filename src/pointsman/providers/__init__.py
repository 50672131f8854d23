"""An adapter for each provider's protocol, and what is known of models and their prices."""
