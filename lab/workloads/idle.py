"""A Python program that has nothing to do with GPUs. Arguments only show in its command line."""

import signal

if __name__ == "__main__":
    print("ready", flush=True)
    signal.pause()
