"""What a flow file may say, and how it is loaded."""
