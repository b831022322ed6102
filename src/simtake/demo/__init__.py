"""`simtake demo`: arms that each find, grasp and lift a cube, in real contact physics. `arm.xml` is the default arm."""
