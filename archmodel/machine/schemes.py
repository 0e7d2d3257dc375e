"""Config sections for the knobs of the overlap schemes."""

from archmodel.machine.section import Section


class T3(Section):
    clear_output: bool = False
    """Charge for zeroing the output, which adding into memory needs."""


class SchemeSections(Section):
    """One section a scheme. `Machine` inherits them."""

    t3: T3 = T3()
