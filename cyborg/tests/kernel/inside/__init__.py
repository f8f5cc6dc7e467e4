"""What runs inside the guest. The tests reach it through `Guest.call`."""
