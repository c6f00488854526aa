"""What a network is: its architecture, its parameters, and its optimizer's settings."""
