"""Events at their exact times: a state that jumps at each event, and the intensity that it gives."""
