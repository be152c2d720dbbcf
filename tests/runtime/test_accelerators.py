"""What differs on an accelerator, with stand-ins for one."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, assert_keeps_all_digits

import jaxmlp as jm
from jaxmlp._util import compiling, programs
from jaxmlp.runtime import blocks, hosts


@pytest.fixture
def block_for(monkeypatch):
    """The block that `train` would choose on a device with so much memory."""
    plan = blocks.plan

    def stop_with_block(*arguments):
        raise InterruptedError(plan(*arguments).block)

    def block(memory, members=1024, inputs=1, batch_size=None):
        monkeypatch.setattr(blocks, "device_memory", lambda _: memory)
        nets = jm.init(0, (inputs, 1, 1), members=members)
        x, y = np.ones((1000, inputs), np.float32), np.ones(1000)
        with pytest.raises(InterruptedError) as stopped:
            jm.train(nets, x, y, "gaussian", jm.gradient_descent(0.1), batch_size=batch_size)
        return stopped.value.args[0]

    monkeypatch.setenv("JAXMLP_STORE", "device")
    monkeypatch.setattr(blocks, "plan", stop_with_block)
    return block


def test_all_processes_plan_for_the_smallest_device(block_for, monkeypatch):
    small, large = block_for(2e7), block_for(1e10)

    def with_a_smaller_device(values):
        return np.stack([values, np.where(values == -1e10, -2e7, values)])

    monkeypatch.setattr(hosts, "_gather", with_a_smaller_device)
    assert block_for(1e10) == small < large


def test_the_minibatches_of_a_block_fit_in_memory(block_for):
    block = block_for(4e8, inputs=1000, batch_size=500)
    assert 4e7 < block * 500 * 1000 * 4 < 4e8


def test_a_device_that_does_not_give_its_memory_is_refused_nothing(block_for, monkeypatch):
    silent = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    assert blocks.device_memory(silent) == math.inf
    monkeypatch.setattr(blocks, "MODEST_ROOM", 1e6)  # far less than the members themselves take
    assert 1 <= block_for(math.inf, inputs=1000) < 16


def test_an_accelerator_gets_no_compiler_options_of_the_cpu(monkeypatch):
    monkeypatch.setenv("JAXMLP_CACHE", "off")
    lowered = SimpleNamespace(as_text=str, compile=lambda options: options)
    given = {
        platform: compiling.load_or_compile(
            lowered, programs.UNOPTIMISED, SimpleNamespace(platform=platform)
        )
        for platform in ("cpu", "gpu")
    }
    assert given == {"cpu": dict(programs.UNOPTIMISED), "gpu": {}}


def test_small_stacks_of_about_one_length_share_a_program_on_an_accelerator(monkeypatch):
    nets = jm.init(0, (1, 3, 1), members=7)
    options = *jm.noisy_sine(0), "gaussian", jm.gradient_descent(0.1)
    expected = jm.train(nets, *options, steps=30).last
    monkeypatch.setenv("JAXMLP_STORE", "device")
    monkeypatch.setattr(blocks, "device_memory", lambda device: 1e9)
    assert_close(jm.train(nets, *options, steps=30).last, expected)
    before = programs._slot.cache_info().misses
    assert_close(jm.train(nets[:5], *options, steps=30).last, expected[:5])
    assert programs._slot.cache_info().misses == before


def test_every_product_of_a_model_keeps_all_its_digits():
    def apply(w, x):
        return jnp.einsum("cij,ij->ci", (x @ w)[:, :, None] * w, w)

    net, x = jm.Model(apply, np.ones((3, 3), np.float32)), np.ones((5, 3), np.float32)
    gradient = jax.jit(jax.grad(lambda net, x: jm.apply(net, x).sum()))
    assert_keeps_all_digits(gradient.lower(net, x))
