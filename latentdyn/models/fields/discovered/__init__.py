"""Laws: small fields on the observed states, with process noise, fitted through an extended Kalman filter."""
