image: registry.example.com/shop
tag: "1.4"
