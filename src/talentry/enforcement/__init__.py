"""Which Talents are active and which tools visible; how a call is checked, approved, run and recorded."""
