"""Items as their consumers see them, and governed access to origins."""
