"""The loop: it asks the model, hands its calls to the Enforcer, and accepts an answer."""
