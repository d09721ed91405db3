"""What the engines that run the model itself share: "nuts" and "svi". All of it needs JAX."""
