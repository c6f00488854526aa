"""Each kernel, written once on an `Emitter`, and the records that it reads."""
