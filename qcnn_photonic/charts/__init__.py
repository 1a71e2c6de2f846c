"""Every chart, in one style. They take plain arrays and tables, and give matplotlib figures.

Importing matplotlib takes a while, so other packages import this one only where they draw.
"""
