"""Invitations, with which members enrol their own face and give their own consent."""
