"""What every other package needs: settings, arrays, targets and the current rank."""
