"""Differentiates a convolution with JAX."""
import jax
import jax.numpy as jnp

assert jax.default_backend() == "gpu"


def loss(weights, images):
    return jnp.tanh(jax.lax.conv(images, weights, (1, 1), "SAME")).mean()


jax.jit(jax.grad(loss))(jnp.ones((32, 16, 3, 3)), jnp.ones((8, 16, 28, 28))).block_until_ready()
