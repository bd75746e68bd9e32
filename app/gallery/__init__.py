"""What the server and the library share: names, the enrolment plan and the export format."""
