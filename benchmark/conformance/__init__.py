"""What every attack must do, as tests that `querybench check` runs on anyone's."""
