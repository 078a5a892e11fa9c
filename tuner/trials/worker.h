#pragma once

namespace megaloom {

/// The life of a worker process: answers the orders on its standard input until that ends, or its GPU faults.
void serve_orders();

}  // namespace megaloom
