"""What each statement does. `compilers` lists them all."""
