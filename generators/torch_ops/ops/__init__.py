"""The catalogue, one file per family. Declarations never narrow to what an exporter handles."""
