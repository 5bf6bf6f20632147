"""What runs the course: the notebook runner, its parameters and the lessons' helper."""
