"""`flow.utils.data._utils`, from which programs import the default ways to make a batch."""
