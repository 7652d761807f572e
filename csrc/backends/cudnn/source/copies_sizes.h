// Many copies in one launch. This file is part of both sides' source.

enum {
  kMostCopies = 120,  // What fits in the 4 KB that a kernel's arguments may have.
  kCopyBlockBytes = 16384,
};

struct CopySizes {
  Long count;
  Long first_block[kMostCopies];
  Long from[kMostCopies];
  Long to[kMostCopies];
  Long bytes[kMostCopies];
};
