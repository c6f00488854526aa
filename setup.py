"""Builds the optional C backend, as one abi3 wheel for every Python version that has that ABI."""

import sys
import sysconfig

from setuptools import setup

if sys.platform == "win32":  # the kernels are in GCC's vector C, which Microsoft's compiler lacks
    setup()
elif sysconfig.get_config_var("Py_GIL_DISABLED"):
    setup(cffi_modules=["csrc/extension.py:ffi"])
else:
    abi3 = {"bdist_wheel": {"py_limited_api": "cp311"}}
    setup(cffi_modules=["csrc/extension.py:ffi"], options=abi3)
