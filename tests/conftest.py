"""Fixtures for every test."""

import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def enable_keyboard_interrupt():
    # A shell starts background jobs with SIGINT ignored, which would disable the tests of interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
