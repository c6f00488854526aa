"""Builds the optional C backend, as one abi3 wheel for every Python version."""

from setuptools import setup

setup(cffi_modules=["csrc/extension.py:ffi"], options={"bdist_wheel": {"py_limited_api": "cp311"}})
