"""The command line: arguments in, output and an exit code out.

Each command imports what it needs when it runs, so that no command's start-up pays for another's imports.
"""
