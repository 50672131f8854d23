"""`python benchmarks` runs Pointsman beside its peers, and then times its features. Arguments go to the first."""

import field
import scale

field.main()
print()
scale.main([])
